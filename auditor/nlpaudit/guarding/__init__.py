"""The parts of the guard: the screen, the marker, and the state that they follow."""
