"""The parts of `vecc tune`: the schedules to try, how each is checked and timed, and the edit to the file."""
