version: 1.0
gsf:
  basic:
    model_encoder_type: rgcn
    node_feat_name: ["user:age,spend,country", "item:price,embedding"]
    num_layers: 1
    hidden_size: 32
    fanout: "10"
    batch_size: 256
    num_epochs: 3
    lr: 0.01
  node_classification:
    target_ntype: user
    label_field: segment
    num_classes: 8
