"""Operations that TFLite lacks, as functions over the builder. Every frontend shares them."""
