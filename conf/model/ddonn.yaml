# A sine encoder, core and edge heads, a complex convolution and learnable Fresnel layers.
name: ddonn
