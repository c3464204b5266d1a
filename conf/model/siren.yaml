# A fully connected coordinate network with sine activations; recipe=fast may select tanh.
name: siren
