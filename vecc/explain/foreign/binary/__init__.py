"""Device code that is already built: libraries, objects, fatbins and cubins, and cuobjdump's text of them."""
