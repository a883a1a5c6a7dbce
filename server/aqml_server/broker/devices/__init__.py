"""The devices that the broker can reach, behind one interface."""
