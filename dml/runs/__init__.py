"""What a run stores and announces: its folder, its summary, its events and where they lie."""
