kinds: [classification]
all:
  model:
    method: {class_path: metaprox.methods.protonet.ProtoNet}
