//! What TorchScript leaves to each operator's schema: the names of its positional arguments, and the form of its results.

use super::object::Object;

/// Operators, and their arguments. Overloads are parted by `|`, and the first that fits is taken: `name:T` only takes a
/// tensor, `:L` a list, `:B` a boolean, `:I` an integer and `:D` a device or None. Any other operator has `self other`.
/// An argument past those listed has no name, and so refuses the call unless its lowering reads it by position.
#[rustfmt::skip]
const SIGNATURES: &[(&str, &str)] = &[
    // Arithmetic and activations.
    ("add sub rsub", "self other alpha"),
    ("logit", "self eps"),
    ("clamp", "self min max"),
    ("isclose", "self other rtol atol equal_nan"),
    ("nan_to_num", "self nan posinf neginf"),
    ("elu", "self alpha scale input_scale"),
    ("celu", "self alpha"),
    ("leaky_relu", "self negative_slope"),
    ("rrelu", "self lower upper training generator"),
    ("hardtanh", "self min_val max_val"),
    ("hardshrink softshrink exponential", "self lambd generator"),
    ("softplus", "self beta threshold"),
    ("_softmax _log_softmax", "self dim half_to_float"),
    ("softmax log_softmax _safe_softmax", "self dim dtype"),
    ("dropout native_dropout", "input p train"),
    // New tensors.
    ("copy", "self src non_blocking"),
    ("zeros ones rand randn", "self:T size stride | size stride"),
    ("full", "self:T size fill_value | size fill_value"),
    ("arange", "end | start end step"),
    ("linspace", "start end steps"),
    ("eye randperm", "n m"),
    ("randint", "self:T high | self:T low high | high size | low high size"),
    ("normal_", "self mean std"),
    ("normal", "mean std size"),
    ("uniform", "self from to"),
    ("multinomial", "self num_samples replacement"),
    // Views and copies.
    ("to", "self other:T non_blocking copy memory_format | self dtype:I non_blocking copy memory_format | \
            self non_blocking:B copy | self device:D dtype non_blocking copy memory_format"),
    ("view", "self size:L"),
    ("expand", "self size"),
    ("reshape", "self shape"),
    ("flatten", "self start_dim end_dim"),
    ("unflatten", "self dim sizes"),
    ("permute flip", "self dims"),
    ("movedim", "self source destination"),
    ("slice", "self dim start end step"),
    ("narrow", "self dim start length"),
    ("select index_select gather", "self dim index"),
    ("diagonal diag_embed", "self offset dim1 dim2"),
    ("unfold", "self dimension size step"),
    ("as_strided", "self size stride storage_offset"),
    ("split", "self split_size dim"),
    ("chunk", "self chunks dim"),
    ("tensor_split vsplit hsplit dsplit", "self sections:I dim | self indices dim"),
    ("cat stack", "tensors dim"),
    ("rot90", "self k dims"),
    ("roll", "self shifts dims"),
    ("repeat_interleave", "repeats | self repeats dim"),
    ("constant_pad_nd", "self pad value"),
    ("pad", "self pad mode value"),
    ("tril triu diag", "self diagonal"),
    ("diff", "self n dim prepend append"),
    ("slice_scatter", "self src dim start end step"),
    ("select_scatter", "self src dim index"),
    ("diagonal_scatter", "self src offset dim1 dim2"),
    // Indexing and sorting.
    ("index index_put", "self indices values accumulate"),
    ("index_add index_copy", "self dim index source"),
    ("index_fill", "self dim index value"),
    ("embedding", "weight indices padding_idx scale_grad_by_freq sparse"),
    ("take", "self index"),
    ("take_along_dim", "self indices dim"),
    ("scatter scatter_add", "self dim index src reduce"),
    ("one_hot", "self num_classes"),
    ("masked_select", "self mask"),
    ("topk", "self k dim largest sorted"),
    ("sort argsort", "self dim descending"),
    ("kthvalue", "self k dim keepdim"),
    // Reductions and products.
    ("glu squeeze unsqueeze unbind count_nonzero cumsum cumprod cummax cummin median sum prod amax amin argmax argmin \
      any all mean logsumexp frobenius_norm", "self dim keepdim"),
    ("max min", "self other:T | self dim keepdim"),
    ("var std var_mean std_mean", "self unbiased:B | self dim unbiased keepdim"),
    ("norm", "self p dim keepdim"),
    ("linalg_vector_norm linalg_norm", "self ord dim keepdim"),
    ("cosine_similarity", "x1 x2 dim eps"),
    ("pairwise_distance", "x1 x2 p eps keepdim"),
    ("cdist", "x1 x2 p compute_mode"),
    ("mse_loss l1_loss", "self target reduction"),
    ("linear", "input weight bias"),
    ("tensordot", "self other dims_self dims_other"),
    ("einsum", "equation tensors"),
    ("bilinear", "input1 input2 weight bias"),
    ("cross", "self other dim"),
    // Layers.
    ("layer_norm", "input normalized_shape weight bias eps cudnn_enable"),
    ("rms_norm", "input normalized_shape weight eps"),
    ("group_norm", "input num_groups weight bias eps cudnn_enabled"),
    ("batch_norm", "input weight bias running_mean running_var training momentum eps cudnn_enabled"),
    ("instance_norm", "input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled"),
    ("_weight_norm", "v g dim"),
    ("scaled_dot_product_attention", "query key value attn_mask dropout_p is_causal"),
    ("_native_multi_head_attention", "query key value embed_dim num_head qkv_weight qkv_bias proj_weight proj_bias mask \
        need_weights average_attn_weights mask_type"),
    ("_transformer_encoder_layer_fwd", "src embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias use_gelu \
        norm_first eps norm_weight_1 norm_bias_1 norm_weight_2 norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 \
        ffn_bias_2 mask mask_type"),
    ("convolution _convolution", "input weight bias stride padding dilation transposed output_padding groups benchmark \
        deterministic cudnn_enabled allow_tf32"),
    ("conv1d", "input weight bias stride padding dilation groups"),
    ("conv_transpose1d", "input weight bias stride padding output_padding groups dilation"),
    ("max_pool1d max_pool2d max_pool3d", "self kernel_size stride padding dilation ceil_mode"),
    ("avg_pool1d avg_pool2d avg_pool3d", "self kernel_size stride padding ceil_mode count_include_pad divisor_override"),
    ("adaptive_avg_pool1d adaptive_max_pool1d", "self output_size"),
    ("upsample_nearest1d _upsample_nearest_exact1d", "self output_size scale_factors:L | self output_size scales | \
        self output_size scales_h scales_w | self output_size scales_d scales_h scales_w"),
    ("upsample_linear1d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa", "self \
        output_size align_corners scale_factors:L | self output_size align_corners scales | \
        self output_size align_corners scales_h scales_w | self output_size align_corners scales_d scales_h scales_w"),
    ("grid_sampler", "input grid interpolation_mode padding_mode align_corners"),
    ("im2col", "self kernel_size dilation padding stride"),
    ("rnn_tanh rnn_relu gru lstm", "input hx params has_biases:B num_layers dropout train bidirectional batch_first"),
    ("rnn_tanh_cell rnn_relu_cell gru_cell lstm_cell", "input hx w_ih w_hh b_ih b_hh"),
];

/// The name of each positional argument. An operator that is not listed as `name` goes by its `first_name`.
pub(super) fn names<'a>(name: &str, first_name: &str, given: &[Object]) -> impl Iterator<Item = &'a str> + use<'a> {
    let listed = |name| SIGNATURES.iter().find(|(names, _)| names.split_whitespace().any(|own| own == name));
    let overloads = listed(name).or_else(|| listed(first_name)).map_or("self other", |signature| signature.1);
    let fits = |overload: &&str| {
        let parameters: Vec<&str> = overload.split_whitespace().collect();
        let takes = |(parameter, argument): (&&str, &Object)| match parameter.split_once(':').map(|typed| typed.1) {
            Some("T") => matches!(argument, Object::Tensor(_)),
            Some("L") => matches!(argument, Object::List(_)),
            Some("B") => matches!(argument, Object::Bool(_)),
            Some("I") => matches!(argument, Object::Int(_)),
            Some(_) => matches!(argument, Object::Device | Object::None),
            None => true,
        };
        (given.len() <= parameters.len() || !overloads.contains('|')) && parameters.iter().zip(given).all(takes)
    };
    let parameters = overloads.split('|').find(fits).unwrap_or_default().split_whitespace();
    parameters.filter_map(|parameter| parameter.split(':').next()).chain(std::iter::repeat("(unnamed)"))
}

/// Whether an operator makes a tensor out of numbers alone.
pub(super) fn creates(name: &str) -> bool {
    ["arange", "linspace", "eye", "randperm", "scalar_tensor"].contains(&name)
}

pub(super) enum Results {
    /// One tensor, or a tuple of several.
    Computed,
    List,
    /// Only the first of those that its lowering gives.
    First,
    /// A tuple, of which its lowering may leave the last ones out.
    Unfinished,
}

pub(super) fn results(name: &str, given: &[Object]) -> Results {
    let is_one_of = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    match name {
        _ if is_one_of(&["split", "chunk", "unbind", "meshgrid", "broadcast_tensors", "nonzero_numpy"]) => {
            Results::List
        }
        _ if name.starts_with("atleast_") && matches!(given, [Object::List(_)]) => Results::List,
        "layer_norm" => Results::First,
        "median" if given.len() == 1 => Results::First,
        _ if is_one_of(&["native_", "with_indices", "adaptive_max_pool", "_scaled_dot", "_interface"]) => {
            Results::Unfinished
        }
        _ => Results::Computed,
    }
}
