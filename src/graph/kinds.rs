//! Whether the names of an edge table's two columns of ids speak of two kinds of thing, as `userId`
//! and `movieId` do, or of two roles of one kind, as `follower` and `followee` do.

/// Words that say nothing of a kind: those for an id, for an end, and for a role between equals.
const NEUTRAL_WORDS: &str = "id ids idx index key no nr num number code name node vertex entity \
    src dst source target tgt dest destination origin from to start end head tail subject object \
    left right first second one two in out other new old prev previous next before after \
    parent child ancestor descendant sender receiver recipient friend neighbor neighbour partner \
    peer contact follower following follows manager boss supervisor winner loser reference \
    who whom upstream downstream dependency von nach quelle ziel de vers origen destino";

/// Endings that turn one verb into two roles, and the plural's.
const ENDINGS: [&str; 6] = ["ing", "ee", "er", "or", "ed", "s"];

/// In small letters. A word ends before a capital, and at anything that is no letter.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_small = false;
    for letter in name.chars() {
        if letter.is_uppercase() && follows_small {
            spaced.push(' ');
        }
        follows_small = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|letter: char| !letter.is_alphabetic()).map(str::to_owned).collect()
}

fn without<'a>(word: &'a str, ending: &str) -> Option<&'a str> {
    word.strip_suffix(ending).filter(|stem| stem.len() >= 3)
}

/// Those words of a name that may be a kind's, with and without their endings.
fn stems(name: &str) -> Vec<String> {
    let mut stems = Vec::new();
    for word in words(name) {
        let word = without(&word, "id").unwrap_or(&word);
        let is_neutral = NEUTRAL_WORDS.split(' ').any(|neutral| neutral == word);
        if word.len() > 1 && !is_neutral {
            let stem = ENDINGS.iter().find_map(|ending| without(word, ending));
            stems.extend(stem.into_iter().chain([word]).map(str::to_owned));
        }
    }
    stems
}

/// Whether two stems are one, perhaps but for a neutral word or a letter that is joined to each.
fn are_alike(a: &str, b: &str) -> bool {
    let cores = |stem: &str| {
        let affixes = NEUTRAL_WORDS.split(' ').chain(["", "a", "b"]);
        let cores = affixes.flat_map(|affix| [stem.strip_prefix(affix), stem.strip_suffix(affix)]);
        Vec::from_iter(cores.flatten().filter(|core| core.len() >= 3).map(str::to_owned))
    };
    a == b || cores(a).iter().any(|core| cores(b).contains(core))
}

pub fn name_two_kinds(source: &str, destination: &str) -> bool {
    let [sources, destinations] = [source, destination].map(stems);
    let share_one = sources.iter().any(|a| destinations.iter().any(|b| are_alike(a, b)));
    !sources.is_empty() && !destinations.is_empty() && !share_one
}

#[cfg(test)]
mod tests {
    use super::name_two_kinds;

    #[test]
    fn kinds_are_told_from_roles() {
        let kinds = "userId,movieId user,item uid,iid AUTHOR_ID,PAPER_ID source_user,target_movie \
                     userid,productid drug,protein customer_no,article_no buyer,product";
        let roles = "src,dst 0,1 u,v node1,node2 FromNodeId,ToNodeId follower,followee id,friend \
                     citing_paper,cited_paper citing,cited user_id,friend_id payer,payee V1,V2 \
                     srcuser,dstuser usera,userb sender,receiver user1,user2 fromnode,tonode";
        for (headers, expected) in [(kinds, true), (roles, false)] {
            for header in headers.split(' ') {
                let (source, destination) = header.split_once(',').unwrap();
                assert_eq!(name_two_kinds(source, destination), expected, "{header}");
            }
        }
    }
}
