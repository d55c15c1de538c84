# transformers' image processors whose work is known, each with the defaults of its class. A file may leave those out.
# `fit` names a class that reads the keys in a way of its own. The tests hold each entry against the class itself.
- names: [ViT, swin, swinv2, vit_mae, vit_msn]
  size: &square {height: 224, width: 224}
  <<: &halves {do_normalize: true, image_mean: 0.5, image_std: 0.5}
- {names: [Beit, data2vec-vision], size: *square, crop_size: 224, resample: 3, <<: *halves}
- {names: [Siglip], size: *square, resample: 3, <<: *halves}
- {names: [DeiT], size: {height: 256, width: 256}, do_center_crop: true, crop_size: 224, resample: 3, <<: *halves}
- {names: [MobileNetV1, MobileNetV2], size: {shortest_edge: 256}, do_center_crop: true, crop_size: 224, <<: *halves}
- {names: [EfficientNet], size: {height: 346, width: 346}, crop_size: 289, resample: 3, include_top: true, <<: *halves}
- {names: [DPT, depth_anything], size: {height: 384, width: 384}, resample: 3, <<: *halves}
- {names: [Sam3], size: {height: 1008, width: 1008}, <<: *halves}
- {names: [Donut], fit: donut, size: {height: 2560, width: 1920}, do_pad: true, do_thumbnail: true, <<: *halves}
- names: [ConvNext, convnextv2, resnet, regnet, cvt]
  fit: convnext
  size: {shortest_edge: 384}
  crop_pct: 0.875
  resample: 3
  <<: *halves
- names: [DINOv3ViT]
  size: *square
  <<: &imagenet {do_normalize: true, image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225]}
- {names: [Pvt], size: *square, resample: 3, <<: *imagenet}
- {names: [Segformer, upernet], size: {height: 512, width: 512}, <<: *imagenet}
- {names: [Sam2], size: {height: 1024, width: 1024}, <<: *imagenet}
- {names: [Sam], fit: sam, size: {longest_edge: 1024}, do_pad: true, pad_size: 1024, <<: *imagenet}
- {names: [RTDetr, rt_detr_v2, d_fine], size: {height: 640, width: 640}, do_normalize: false, <<: *imagenet}
- names: [Detr, ConditionalDetr, DeformableDetr, GroundingDino, RfDetr, Yolos, MaskFormer, Mask2Former, OneFormer]
  size: {shortest_edge: 800, longest_edge: 1333}
  <<: *imagenet
- names: [Levit]
  fit: levit
  <<: [&cropped {size: {shortest_edge: 224}, do_center_crop: true, crop_size: 224, resample: 3}, *imagenet]
- {names: [PoolFormer], fit: poolformer, crop_pct: 0.9, <<: [*cropped, *imagenet]}
- {names: [MobileViT, mobilevitv2], crop_size: 256, do_flip_channel_order: true, do_normalize: false, <<: *cropped}
- names: [CLIP, ChineseCLIP, Bit, dinov2, focalnet]
  <<:
    - *cropped
    - &clip {do_normalize: true, image_mean: [0.48145466, 0.4578275, 0.40821073], image_std: [0.26862954, 0.26130258, 0.27577711]}
- {names: [Blip], size: {height: 384, width: 384}, resample: 3, <<: *clip}
- {names: [OwlViT], size: {height: 768, width: 768}, resample: 3, <<: *clip}
- {names: [GLPN], size: null, do_normalize: false}
- {names: [SuperPoint], size: {height: 480, width: 640}, do_normalize: false}
