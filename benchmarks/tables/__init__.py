"""From a benchmark's results to the tables and plots of the docs."""
