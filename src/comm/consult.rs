//! Questions and answers between ranks, of which only those with questions for each other talk.
//!
//! A question waits with its sender until its receiver has room for the answer. So memory stays
//! bounded however the questions crowd on one rank.

use arrow_buffer::Buffer;

use super::Comm;
use super::mail::Deliver;
use crate::error::Result;

/// The most that a rank has on their way. Only answers take memory of their own.
const QUESTIONS: usize = 32;
const ANSWERS: usize = 3;

enum Turn {
    Take(usize, Buffer),
    Answer(usize, Buffer),
    Ask(usize, Buffer),
}

impl Comm {
    /// Sends each question to its rank, and hands `take` the answers: those of one rank in the
    /// order of its questions. All ranks call it, and `answer` others until none has a question.
    pub(crate) fn consult(
        &self,
        questions: Vec<(usize, Buffer)>,
        answer: impl Fn(Buffer) -> Result<Buffer>,
        take: Deliver,
    ) -> Result<()> {
        let asking = self.mail();
        let answering = self.next_tag();
        let transport = &self.transport;
        let mut reply = |to: usize, question: Buffer| {
            self.settle(answering, ANSWERS - 1)?;
            transport.send_and_confirm(to, answering, answer(question)?);
            Ok(())
        };
        let mut open = questions.len();
        let mut questions = questions.into_iter();
        while open > 0 {
            let next_turn = || {
                if let Some((from, answer)) = transport.receive_any(answering) {
                    return Some(Turn::Take(from, answer));
                }
                if transport.in_flight(asking.tag) < QUESTIONS
                    && let Some((to, question)) = questions.next()
                {
                    return Some(Turn::Ask(to, question));
                }
                let has_room = transport.in_flight(answering) < ANSWERS;
                let (from, question) = has_room.then(|| transport.receive_any(asking.tag))??;
                Some(Turn::Answer(from, question))
            };
            match self.timed(|t| &mut t.wait, || self.wait_until(next_turn))? {
                Turn::Ask(to, question) if to == self.rank => {
                    take(to, answer(question)?)?;
                    open -= 1;
                }
                Turn::Ask(to, question) => transport.send_and_confirm(to, asking.tag, question),
                Turn::Answer(to, question) => reply(to, question)?,
                Turn::Take(from, answer) => {
                    take(from, answer)?;
                    open -= 1;
                }
            }
        }
        asking.settle(&mut reply)?;
        self.settle(answering, 0)
    }
}

#[cfg(test)]
mod tests {
    use arrow_buffer::Buffer;

    use crate::comm::{Comm, run_on_threads};

    #[test]
    fn every_question_is_answered_in_order_when_most_go_to_one_rank() {
        let consult = |comm: &Comm| {
            let asked_of = |at: usize| if at.is_multiple_of(3) { at % comm.size() } else { 0 };
            let count = 70 * (comm.rank() % 3);
            let questions = (0..count).map(|at| (asked_of(at), Buffer::from([at as u8])));
            let answer = |question: Buffer| Ok(Buffer::from([question[0], comm.rank() as u8]));
            let mut answers = Vec::new();
            comm.consult(questions.collect(), answer, &mut |from, answer| {
                answers.push((from, answer.to_vec()));
                Ok(())
            })?;
            answers.sort_by_key(|(from, _)| *from);
            let expected = (0..count).map(|at| (asked_of(at), vec![at as u8, asked_of(at) as u8]));
            let mut expected = Vec::from_iter(expected);
            expected.sort();
            assert_eq!(answers, expected);
            Ok(())
        };
        for ranks in [2, 7] {
            run_on_threads(ranks, consult).unwrap();
        }
    }
}
