"""What the network kernels know of a network and of one pass through it.

Entries are addresses of float32 values unless they say otherwise, and strides count values. A kernel's rows
are numbered in the order in which it takes them. Each has a *position* in the outputs, and reads a row of the
inputs. Its *place* in the working memory is its number if the pass `keeps` all rows, and else counts from the
start of the call.
"""

from .pointers import record_reader, record_type

LINEAR, RELU, TANH, ELU = range(4)

TENSORS = record_type(
    "dense",
    "codes",  # uint8 or int64
    "states",  # by position: the memory before each sequence's first step
    "starts",  # bool, by position: where an episode starts; may be 0
    "outputs",
    "next_states",  # by position; may be 0
    "of_outputs",
    "of_inputs",  # zeros
    "gradient",  # the base of every offset of a gradient
)
"""What differs from call to call."""

PASS = record_type(
    "tensors",
    "layers",
    "layer_count",
    "table",  # may be 0
    "positions",  # int64, by number
    "order",  # int64, by position: the row of the inputs
    "keeps",
    "first_row",  # the call that starts here overwrites the gradient, and later ones add to it
    "steps",  # in each sequence
    "outputs_offset",  # of this member, in bytes, as is the next
    "of_inputs_offset",
    "input_gradients",  # how many of the last dense inputs get a gradient
    "skips_zeros",  # whether rows without a gradient are left out, which a pass that trains cannot do
    "kept",  # int64, by place: the numbers of the other rows
    "spare",  # by place: the gradient of those inputs
)

LAYER = record_type(
    "inputs",
    "outputs",
    "weight",
    "input_stride",  # of the weight, as is the next
    "output_stride",
    "bias",  # may be 0
    "activation",
    "below",  # its inputs, by place
    "below_stride",
    "units",  # its outputs, by place
    "of_units",
    "stride",  # of those two
    "of_sums",  # the gradient of below @ weight + bias; `of_units`, except in a cell
    "sums_stride",
    "of_skip",  # a further gradient of its inputs, with their stride; may be 0
    "weight_gradient",  # an offset in bytes, as is the next
    "bias_gradient",
    "forward",  # for a recurrent cell, these two are its C functions
    "backward",
    "transposed",  # a cell's weight as (inputs, outputs)
    "gates",  # by place, with the stride of the sums
    "carried",  # room for a state in each place
)

TABLE = record_type(
    "columns",
    "is_wide",  # whether the codes are int64
    "offsets",  # int64, as is the next: each column's first row, and its largest code
    "largest",
    "rows",
    "weight",
    "weight_stride",
    "changes",  # each row less that of its column's code 0, and then the output for codes of 0
    "sums",  # the gradient, laid out like `changes`
    "stride",  # of those two
    "lists",  # int32, by place: a count, and that many rows of `changes`
    "gradient",  # an offset in bytes
)

tensors_at, pass_at, layer_at, table_at = map(record_reader, (TENSORS, PASS, LAYER, TABLE))
LAYER_BYTES = LAYER.itemsize
