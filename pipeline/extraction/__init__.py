"""From a listing of clips to a finished store."""
