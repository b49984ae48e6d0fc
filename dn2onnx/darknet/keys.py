"""Every cfg key that some Darknet reads, in any section. Any other key is a typo or a fork's."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHARED = _words("""
    B1 B2 absolute activation adam alpha anchors angle aspect batch batch_normalize beta bias_match
    binary burn_in channels class_scale classes classfix clip coord_scale coords crop_height
    crop_width decay dontload dontloadscales dot eps exposure filters flip flipped forced from gamma
    groups height hidden hue ignore_thresh inputs jitter kappa layers learning_rate log logistic map
    mask mask_scale max max_batches max_crop min_crop momentum noadjust noloss noobject_scale num
    object_scale onlyforward output pad padding policy power probability random ratio reorg rescore
    reverse saturation scale scales shift shortcut side size softmax spatial sqrt step steps
    stopbackward stride subdivisions temperature thresh time_steps tree truth_thresh type width xnor
""")

PJREDDIE = _words("""
    background center dontsave extra flatten hidden_filters ids max_ratio min_ratio noobj notruth
    numload output_filters smooth tanh truth
""")

ALEXEYAB = _words("""
    adversarial_lr antialiasing assisted_excitation atoms attention augment_speed
    badlabels_rejection_percentage beta_nms bin_output blur bottleneck burnin_update cbn
    cls_normalizer contrastive contrastive_color contrastive_jit_flip contrastive_neg_max coordconv
    counters_per_class cutmix delta_normalizer dets_for_show dets_for_track dilation dont_update
    dropblock dropblock_size_abs dropblock_size_rel dynamic_minibatch ema_alpha embedding_layer
    equidistant_point focal_loss gaussian_noise grad_centr group_id history_size iou_loss
    iou_normalizer iou_thresh iou_thresh_kind label_smooth_eps learning_rate_min letter_box
    loss_scale lstm_activation max_chart_loss max_delta maxpool_depth maxpool_zero_nonmax mean mixup
    mosaic mosaic_bound new_coords nms_kind num_sigmas_reject_badlabels obj_normalizer
    objectness_smooth optimized_memory out_channels peephole resize resize_step rotate scale_wh
    scale_x_y seq_scales sequential_subdivisions sgdr_cycle sgdr_mult share_index show_details
    show_receptive_field sim_thresh state_constrain std stream stretch stretch_sway stride_x
    stride_y sway time_normalizer track track_ciou_norm track_history_size train_only_bn try_fix_nan
    uc_normalizer unsupervised use_cuda_graph wait_stream weights_normalization weights_reject_freq
    weights_type workspace_size_limit_MB yolo_layer yolo_point
""")

KNOWN = SHARED | PJREDDIE | ALEXEYAB

SINGLESHOTPOSE = "num_keypoints"  # in [net]; only that PyTorch trainer reads it
