"""Telling extraction traffic from real traffic. Works on arrays alone."""
