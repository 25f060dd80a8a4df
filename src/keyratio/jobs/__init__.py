"""Operations on whole stores."""
