"""From what users have (files, frames, arrays, lists) to the numbers that a search reads."""
