# yaml-language-server: $schema=../schemas/stack.json
config:
  mlyard:cluster:
    sandbox: true
