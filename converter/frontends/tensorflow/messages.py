"""The parts of TensorFlow's protobuf messages that are read. Text files use the fields' names."""

from ..protos import declare

# In the order of their codes.
TYPE_NAMES = """
    invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32
    bfloat16 qint16 quint16 uint16 complex128 half resource variant uint32 uint64 float8_e5m2
    float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2
""".split()  # noqa: SIM905
REFERENCE_OFFSET = 100  # from a type's code to that of a TF1 variable of the type

_TYPES = " ".join(
    f"DT_{name.upper()} = {code}; DT_{name.upper()}_REF = {code + REFERENCE_OFFSET};"
    for code, name in enumerate(TYPE_NAMES)
)

messages = declare(
    "tensorflow",
    f"enum DataType {{ {_TYPES} }}"
    """
    message SavedModel { repeated MetaGraph meta_graphs = 2; }
    message MetaGraph {
        MetaInfo meta_info_def = 1; Graph graph_def = 2; Saver saver_def = 3;
        repeated NamedSignature signature_def = 5;
    }
    message MetaInfo {
        OpList stripped_op_list = 2; repeated string tags = 4; string tensorflow_version = 5;
    }
    message Saver { string restore_op_name = 3; }
    message NamedSignature { string key = 1; Signature value = 2; }
    message Signature { repeated NamedInfo inputs = 1; repeated NamedInfo outputs = 2; }
    message NamedInfo { string key = 1; TensorInfo value = 2; }
    message TensorInfo { string name = 1; DataType dtype = 2; Shape tensor_shape = 3; }

    message Graph { repeated Node node = 1; Library library = 2; Versions versions = 4; }
    message Versions { int32 producer = 1; }
    message Library { repeated Function function = 1; }
    message Function { Op signature = 1; repeated Node node_def = 3; repeated Result ret = 4; }
    message Result { string key = 1; string value = 2; }
    message OpList { repeated Op op = 1; }
    message Op {
        string name = 1; repeated Argument input_arg = 2; repeated Argument output_arg = 3;
    }
    message Argument { string name = 1; string number_attr = 5; string type_list_attr = 6; }
    message Node {
        string name = 1; string op = 2; repeated string input = 3; repeated NamedAttribute attr = 5;
    }
    message NamedAttribute { string key = 1; Attribute value = 2; }
    message Attribute {
        AttributeList list = 1; bytes s = 2; int64 i = 3; float f = 4; bool b = 5;
        DataType type = 6; Shape shape = 7; Tensor tensor = 8; FunctionName func = 10;
    }
    message AttributeList {
        repeated bytes s = 2; repeated int64 i = 3; repeated float f = 4; repeated bool b = 5;
        repeated DataType type = 6; repeated Shape shape = 7; repeated Tensor tensor = 8;
        repeated FunctionName func = 9;
    }
    message FunctionName { string name = 1; }
    message Shape { repeated Dimension dim = 2; bool unknown_rank = 3; }
    message Dimension { int64 size = 1; }
    message Tensor {
        DataType dtype = 1; Shape tensor_shape = 2; bytes tensor_content = 4;
        repeated float float_val = 5; repeated double double_val = 6; repeated int32 int_val = 7;
        repeated bytes string_val = 8; repeated float scomplex_val = 9;
        repeated int64 int64_val = 10; repeated bool bool_val = 11;
        repeated double dcomplex_val = 12; repeated int32 half_val = 13;
        repeated uint32 uint32_val = 16; repeated uint64 uint64_val = 17;
    }

    message BundleHeader { int32 num_shards = 1; int32 endianness = 2; }
    message BundleEntry {
        DataType dtype = 1; Shape shape = 2; int32 shard_id = 3; int64 offset = 4; int64 size = 5;
        repeated Slice slices = 7;
    }
    message Slice { }
    """,
)
