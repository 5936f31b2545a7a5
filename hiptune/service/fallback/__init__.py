"""Plans for problems that have not been tuned, and the count of such misses."""
