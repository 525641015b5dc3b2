"""A static site of leaderboards, which needs no server and fetches nothing."""
