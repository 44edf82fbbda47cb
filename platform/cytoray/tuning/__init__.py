"""Search spaces, studies, and the choice of what to try next. Free of Ray and MLflow."""
