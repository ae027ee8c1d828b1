//! `regex`, and `random`, which makes up a text that matches a pattern.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};
use wasmgate_cel::{ClusterReader, Data, Extension, Failure, RANDOM_CALL, every_match};

use super::math::int;
use super::{Outcome, failure, function};

/// How often `*` and `+` may repeat.
const MOST_REPEATS: u32 = 16;
const MOST_STEPS: usize = 10_000;
const LONGEST_RESULT: usize = 8 << 20;

pub(super) const FUNCTIONS: &[Extension] = &[
    function(
        "regex.replace",
        "(string,string,string)string (string,string,string,int)string",
        replace,
    ),
    function(
        "regex.extract",
        "(string,string)optional<string>",
        |args, _| {
            Ok(Data::Optional(
                extracts(args)?.into_iter().next().flatten().map(Into::into),
            ))
        },
    ),
    function(
        "regex.extractAll",
        "(string,string)list<string>",
        |args, _| Ok(Vec::from_iter(extracts(args)?.into_iter().flatten()).into()),
    ),
    function("random", "()string (string)string", random),
];

/// Of each match, its one group if that is not empty, or the whole if there is none.
fn extracts(args: &[Data]) -> Result<Vec<Option<&str>>, Failure> {
    let text = args[0].text()?;
    let each = every_match(args[1].text()?, text)
        .map_err(failure)?
        .into_iter()
        .map(|groups| match &groups[..] {
            [whole] => Ok(whole.clone().map(|range| &text[range])),
            [_, group] => Ok(group
                .clone()
                .map(|range| &text[range])
                .filter(|it| !it.is_empty())),
            _ => Err(failure("the pattern has more than one group")),
        });
    each.collect()
}

fn replace(args: &[Data], _: &dyn ClusterReader) -> Outcome {
    let (text, replacement) = (args[0].text()?, args[2].text()?);
    let most = usize::try_from(args.get(3).map_or(Ok(-1), int)?).unwrap_or(usize::MAX);
    let (mut result, mut done) = (String::new(), 0);
    for groups in every_match(args[1].text()?, text)
        .map_err(failure)?
        .into_iter()
        .take(most)
    {
        let whole = groups[0].clone().unwrap_or_default();
        result += &text[std::mem::replace(&mut done, whole.end)..whole.start];
        let mut characters = replacement.chars();
        while let Some(character) = characters.next() {
            match (character == '\\').then(|| characters.next()) {
                None | Some(Some('\\')) => result.push(character),
                Some(digit) => {
                    let group = digit.and_then(|it| groups.get(it.to_digit(10)? as usize));
                    let group = group.ok_or_else(|| {
                        failure(r"in the replacement, \ needs the number of a group")
                    })?;
                    result += &text[group.clone().unwrap_or_default()];
                }
            }
            if result.len() > LONGEST_RESULT {
                return Err(failure("the result is too long"));
            }
        }
    }
    Ok((result + &text[done..]).into())
}

fn random(args: &[Data], host: &dyn ClusterReader) -> Outcome {
    let pattern = args.first().map_or(Ok("[0-9a-z]{8}"), Data::text)?;
    let pattern = ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .nest_limit(50)
        .build()
        .parse(pattern);
    let mut dice = Dice {
        host,
        unused: Vec::new(),
        steps: 0,
        text: Vec::new(),
    };
    dice.spell(&pattern.map_err(|_| failure("the pattern is not valid"))?)?;
    Ok(String::from_utf8(dice.text).map_err(failure)?.into())
}

struct Dice<'a> {
    host: &'a dyn ClusterReader,
    unused: Vec<u8>,
    steps: usize,
    text: Vec<u8>,
}

impl Dice<'_> {
    fn below(&mut self, count: usize) -> Result<usize, Failure> {
        if self.unused.len() < 4 {
            self.unused = self.host.call(RANDOM_CALL, &[]).map_err(Failure::Other)?;
        }
        let bytes = self.unused.drain(self.unused.len().saturating_sub(4)..);
        let number = bytes.fold(0, |number, byte| number << 8 | usize::from(byte));
        number
            .checked_rem(count)
            .ok_or_else(|| failure("no printable text matches the pattern"))
    }

    fn spell(&mut self, pattern: &Hir) -> Result<(), Failure> {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            return Err(failure("the result is too long"));
        }
        match pattern.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => self.text.extend(&literal.0),
            HirKind::Class(class) => {
                let is_in = |byte: &u8| match class {
                    Class::Bytes(class) => class
                        .iter()
                        .any(|it| (it.start()..=it.end()).contains(byte)),
                    Class::Unicode(class) => class
                        .iter()
                        .any(|it| (it.start()..=it.end()).contains(&char::from(*byte))),
                };
                let choices = Vec::from_iter((b' '..=b'~').filter(is_in));
                let chosen = choices[self.below(choices.len())?];
                self.text.push(chosen);
            }
            HirKind::Repetition(it) => {
                let spread = it.max.map_or(MOST_REPEATS, |max| max - it.min) as usize;
                let count = (it.min as usize).saturating_add(self.below(spread.saturating_add(1))?);
                (0..count).try_for_each(|_| self.spell(&it.sub))?;
            }
            HirKind::Capture(group) => self.spell(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.spell(part))?,
            HirKind::Alternation(choices) => {
                let chosen = &choices[self.below(choices.len())?];
                self.spell(chosen)?;
            }
        }
        Ok(())
    }
}
