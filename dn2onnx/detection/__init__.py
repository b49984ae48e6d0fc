"""Finds objects in pictures with an export, saves what it found, and scores that."""
