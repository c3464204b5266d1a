# The published sizes, loss, optimizer and epochs. Each paper's published.yaml lists them.
name: paper
