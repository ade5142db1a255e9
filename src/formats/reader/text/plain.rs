//! The quick path: lines of nothing but digits and one delimiter.

/// The bytes in which all ends of numbers are found at once.
const STRIDE: usize = 64;
const MOST_DIGITS: usize = 16;

/// A stride, and room to load the most digits from any place in it.
type Window = [u8; STRIDE + MOST_DIGITS];

/// Adds the plain lines that `text` starts with to `rows`, and returns their bytes. It leaves the
/// last few.
pub fn lines<const N: usize>(text: &[u8], delimiter: u8, rows: &mut Vec<[u64; N]>) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") {
        // SAFETY: the processor has these instructions.
        return unsafe { vector::lines(text, delimiter, rows) };
    }
    scan(text, delimiter, rows, non_digits, number)
}

/// One bit for each byte of the stride.
fn non_digits(window: &Window) -> u64 {
    window[..STRIDE].iter().rfold(0, |bits, byte| bits << 1 | u64::from(!byte.is_ascii_digit()))
}

fn number(text: &[u8; MOST_DIGITS], digits: usize) -> u64 {
    text[..digits].iter().fold(0, |value, digit| 10 * value + u64::from(digit - b'0'))
}

/// Returns the bytes that it took.
#[inline(always)]
fn scan<const N: usize>(
    text: &[u8],
    delimiter: u8,
    rows: &mut Vec<[u64; N]>,
    non_digits: impl Fn(&Window) -> u64,
    number: impl Fn(&[u8; MOST_DIGITS], usize) -> u64,
) -> usize {
    let mut done = 0;
    while let Some(window) = text[done..].first_chunk() {
        let mut ends = non_digits(window);
        let mut taken = 0;
        while let Some((ids, next)) = line::<N>(window, taken, &mut ends, delimiter, &number) {
            rows.push(ids);
            taken = next;
        }
        if taken == 0 {
            break;
        }
        done += taken;
    }
    done
}

/// The numbers of the line that starts at `at`, and where the next one starts; none unless it is
/// plain and within the stride. Clears the `ends` that it passes.
#[inline(always)]
fn line<const N: usize>(
    window: &Window,
    mut at: usize,
    ends: &mut u64,
    delimiter: u8,
    number: impl Fn(&[u8; MOST_DIGITS], usize) -> u64,
) -> Option<([u64; N], usize)> {
    let mut values = [0; N];
    for (field, value) in values.iter_mut().enumerate() {
        let end = std::num::NonZero::new(*ends)?.trailing_zeros() as usize;
        let digits = Some(end - at).filter(|digits| (1..=MOST_DIGITS).contains(digits))?;
        *value = number(window[at..].first_chunk()?, digits);
        *ends &= *ends - 1;
        let last = field == N - 1;
        at = match window[end] {
            next if next == if last { b'\n' } else { delimiter } => end + 1,
            b'\r' if last && window[end + 1] == b'\n' => {
                *ends &= ends.wrapping_sub(1);
                end + 2
            }
            _ => return None,
        };
    }
    Some((values, at))
}

#[cfg(target_arch = "x86_64")]
mod vector {
    use std::arch::x86_64::*;

    use bytemuck::pod_read_unaligned as load;

    use super::{MOST_DIGITS, STRIDE, Window, scan};

    #[target_feature(enable = "avx2,bmi1")]
    pub fn lines<const N: usize>(text: &[u8], delimiter: u8, rows: &mut Vec<[u64; N]>) -> usize {
        scan(text, delimiter, rows, |window| non_digits(window), |a, b| number(a, b))
    }

    #[inline]
    #[target_feature(enable = "avx2,bmi1")]
    fn non_digits(window: &Window) -> u64 {
        let half = |bytes: &[u8]| {
            // Digits become the ten least signed bytes.
            let shifted = _mm256_add_epi8(load(bytes), _mm256_set1_epi8((0x80 - b'0') as i8));
            let others = _mm256_cmpgt_epi8(shifted, _mm256_set1_epi8(i8::MIN + 9));
            u64::from(_mm256_movemask_epi8(others) as u32)
        };
        half(&window[..32]) | half(&window[32..STRIDE]) << 32
    }

    #[inline]
    #[target_feature(enable = "avx2,bmi1")]
    fn number(text: &[u8; MOST_DIGITS], digits: usize) -> u64 {
        /// From `n` on, the order that moves `n` bytes to the end and puts zeros before them.
        static ORDERS: [[u8; 16]; 2] =
            [[0x80; 16], [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]];
        let order = load(&ORDERS.as_flattened()[digits..][..16]);
        let ones = _mm_shuffle_epi8(_mm_and_si128(load(text), _mm_set1_epi8(0x0f)), order);
        // Neighbours merge: to pairs, fours and eights.
        let pairs = _mm_maddubs_epi16(ones, _mm_set1_epi16(1 << 8 | 10));
        let fours = _mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | 100));
        let eights =
            _mm_madd_epi16(_mm_packus_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10_000));
        let both = _mm_cvtsi128_si64(eights) as u64;
        (both & 0xffff_ffff) * 100_000_000 + (both >> 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_parser_up_to_the_first_line_that_is_not_plain() {
        const ODD: [&str; 8] = ["/", ":", "-", ".", " ", "\n", "\r", "\u{b0}"];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..3000 {
            let mut text = String::new();
            for separator in [" ", "\n", " ", "\r\n"].repeat(10) {
                text.extend((0..rng.usize(1..=MOST_DIGITS)).map(|_| rng.digit(10)));
                text += if rng.u8(..50) == 0 { rng.choice(ODD).unwrap() } else { "" };
                text += separator;
            }
            let mut rows = Vec::<[u64; 2]>::new();
            let mut portable = Vec::new();
            let taken = lines(text.as_bytes(), b' ', &mut rows);
            let also = scan(text.as_bytes(), b' ', &mut portable, non_digits, number);
            assert_eq!((taken, &rows), (also, &portable));
            let fields = text[..taken].lines().flat_map(|line| line.split(' '));
            let expected: Vec<u64> = fields.map(|field| field.parse().unwrap()).collect();
            assert_eq!(rows.as_flattened(), expected);
            parsed += rows.len();
        }
        assert!(parsed > 20_000);
    }
}
