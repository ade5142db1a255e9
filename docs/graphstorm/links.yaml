version: 1.0
gsf:
  basic:
    model_encoder_type: rgcn
    node_feat_name: ["user:age,spend,country", "item:price,embedding"]
    num_layers: 1
    hidden_size: 32
    fanout: "10"
    batch_size: 1024
    num_epochs: 3
    lr: 0.01
  link_prediction:
    train_etype: ["user,buys,item"]
    eval_etype: ["user,buys,item"]
    lp_decoder_type: dot_product
    exclude_training_targets: false
    num_negative_edges: 16
    num_negative_edges_eval: 100
