"""HIP templates, their spaces of configs, and the naive references that judge them."""
