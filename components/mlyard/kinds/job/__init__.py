"""A Job runs any program once, on one worker or several."""
