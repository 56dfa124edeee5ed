"""Convolution by FFT, as overlap-save on tiles of up to three axes."""
