"""Work that neighbouring points share: between the lanes of a thread, and from one step of its loop to the next."""
