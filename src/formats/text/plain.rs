//! The fast path: lines of nothing but digits and one delimiter, read eight digits at a time.

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

/// Adds the plain lines from `at` on to `rows` while their ids are within `bounds`, and returns
/// where it stopped.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
pub fn lines<const N: usize>(
    chunk: &[u8],
    mut at: usize,
    delimiter: u8,
    bounds: [u64; N],
    rows: &mut Vec<[u64; N]>,
) -> usize {
    while let Some((ids, next)) = line::<N>(chunk, at, delimiter)
        && (0..N).all(|field| ids[field] < bounds[field])
    {
        rows.push(ids);
        at = next;
    }
    at
}

/// The `N` numbers of a plain line that starts at `at`, and where the next line starts. Other
/// lines give `None`, and so do those in the last few bytes of the chunk.
#[inline(always)]
fn line<const N: usize>(chunk: &[u8], mut at: usize, delimiter: u8) -> Option<([u64; N], usize)> {
    let mut values = [0; N];
    for (field, value) in values.iter_mut().enumerate() {
        let window: &[u8; 24] = chunk.get(at..)?.first_chunk()?;
        let digits;
        (*value, digits) = number(window);
        let last = field == N - 1;
        at += match window[digits] {
            _ if digits == 0 => return None,
            next if next == if last { b'\n' } else { delimiter } => digits + 1,
            b'\r' if last && window[digits + 1] == b'\n' => digits + 2,
            _ => return None,
        };
    }
    Some((values, at))
}

/// The value of up to 16 leading digits, and their count.
#[inline(always)]
fn number(window: &[u8; 24]) -> (u64, usize) {
    const POWERS: [u64; 9] =
        [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    let (words, _) = window.as_chunks();
    let (high, digits) = leading_digits(words[0]);
    if digits < 8 {
        return (high, digits);
    }
    let (low, more) = leading_digits(words[1]);
    (high * POWERS[more] + low, 8 + more)
}

#[inline(always)]
fn leading_digits(word: [u8; 8]) -> (u64, usize) {
    // Digits become 0 to 9. Any other byte has its top bit set, or gets it by adding 118.
    let word = u64::from_le_bytes(word) ^ (EACH_BYTE * u64::from(b'0'));
    let others = (word.wrapping_add(EACH_BYTE * 118) | word) & (EACH_BYTE * 0x80);
    let count = others.trailing_zeros() as usize / 8;
    // Shifting drops what follows the digits. Then neighbours merge: to pairs, fours and eight.
    let ones = word.wrapping_shl(64 - 8 * count as u32) & if count == 0 { 0 } else { u64::MAX };
    let pairs = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32, count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Draws;

    #[test]
    fn agrees_with_the_standard_parser_wherever_it_answers() {
        const ALPHABET: &[u8] = b"01234567890123456789012345678999  \n\n\r/:-.\xb0\xff\0";
        let (mut answered, draws) = (0, Draws::new(1, "plain"));
        for case in 0..100_000 {
            let byte = |at| ALPHABET[draws.branch(case).below(at, ALPHABET.len() as u64) as usize];
            let text: Vec<u8> = (0..64).map(byte).collect();
            let Some((values, next)) = line::<2>(&text, 0, b' ') else { continue };
            let line = str::from_utf8(&text[..next]).unwrap().strip_suffix('\n').unwrap();
            let fields = line.strip_suffix('\r').unwrap_or(line).split(' ');
            assert_eq!(
                fields.map(|field| field.parse::<u64>().unwrap()).collect::<Vec<_>>(),
                values
            );
            answered += 1;
        }
        assert!(answered > 1000);
    }
}
