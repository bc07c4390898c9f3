"""Testing a head on a store: accuracy and PRIDE."""
