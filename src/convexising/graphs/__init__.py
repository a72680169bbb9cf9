"""Graph structure: spin flips, elimination orders and model generators."""
