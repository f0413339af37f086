steps = 300
width = 32
