"""Orders and item content as arrays, the in-memory order index, and the splits for training and evaluation."""
