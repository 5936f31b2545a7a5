"""The arithmetic that templates share: views, costs and launch geometry."""
