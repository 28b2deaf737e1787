"""Speed and memory benchmarks of cltr and its peers."""
