"""One problem and one device in, one verified result out."""
