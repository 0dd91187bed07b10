"""The main job: read, gate, judge and route. It needs no store."""
