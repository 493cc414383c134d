"""What nvcc's intermediate files say of a kernel and its PTX leaves out: names, types and launches."""
