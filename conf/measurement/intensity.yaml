# |u|² alone, as a camera records it. The phase of complex data, or of a simulation, is discarded.
name: intensity
