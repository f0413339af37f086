# yaml-language-server: $schema=../schemas/stack.json
config:
  mlyard:cluster:
    sandbox: true
encryptionsalt: v1:nN9sKs3OZFQ=:v1:9+iuR/2D4RG6dcPa:MGEx02XAcXlZIVrZa/T4zIinQ80AIg==
