"""Running the equations over data: programs, epochs, and checks on what users pass."""
