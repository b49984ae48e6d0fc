"""What Darknet's files say: cfg text, typed layers, weights, names and labels. No arithmetic."""
