"""As much of C++ as a patch needs: tokens, functions, variables and sums. What is not understood is left alone."""
