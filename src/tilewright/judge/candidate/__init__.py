"""The code that runs in a candidate's process. It only observes: the referee decides."""
