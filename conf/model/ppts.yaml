# One network for u and one each for Re V and Im V, even and odd under PT symmetry.
name: ppts
