//! Splits PTX into words, strings and punctuation, without comments.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A name, number, directive or opcode, with its dots: `ld.global.L1::evict_last.u32`.
    Word(&'a str),
    String(&'a str),
    Symbol(u8),
    End,
}

/// A place in a text, with the token that starts there.
#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    start: usize,
    end: usize,
    token: Token<'a>,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self {
            text,
            start: 0,
            end: 0,
            token: Token::End,
        };
        lexer.take();
        lexer
    }

    pub fn peek(&self) -> Token<'a> {
        self.token
    }

    pub fn position(&self) -> usize {
        self.start
    }

    pub fn since(&self, position: usize) -> &'a str {
        &self.text[position..self.start]
    }

    pub fn take(&mut self) -> Token<'a> {
        let next = self.scan();
        std::mem::replace(&mut self.token, next)
    }

    /// Takes this symbol, if it is next.
    pub fn eat(&mut self, symbol: u8) -> bool {
        let is_next = self.token == Token::Symbol(symbol);
        if is_next {
            self.take();
        }
        is_next
    }

    pub fn expect(&mut self, symbol: u8) -> Option<()> {
        self.eat(symbol).then_some(())
    }

    /// Takes the next token, if it is a word.
    pub fn word(&mut self) -> Option<&'a str> {
        let Token::Word(word) = self.token else {
            return None;
        };
        self.take();
        Some(word)
    }

    /// Takes the rest of the line, from the next token on.
    pub fn line(&mut self) -> Lexer<'a> {
        let start = self.start;
        self.end = self.after(start, "\n");
        let line = Lexer::new(&self.text[start..self.end]);
        self.take();
        line
    }

    /// Takes everything up to the brace that closes the one just taken, and gives what lay between.
    pub fn block(&mut self) -> &'a str {
        let (start, mut depth) = (self.start, 1_usize);
        loop {
            match self.token {
                Token::Symbol(b'{') => depth += 1,
                Token::Symbol(b'}') => depth -= 1,
                Token::End => depth = 0,
                _ => {}
            }
            let inside = self.since(start);
            self.take();
            if depth == 0 {
                return inside;
            }
        }
    }

    /// Takes everything before the next semicolon.
    pub fn skip_statement(&mut self) {
        while !matches!(self.token, Token::Symbol(b';') | Token::End) {
            self.take();
        }
    }

    fn after(&self, from: usize, end: &str) -> usize {
        let found = self.text[from..].find(end);
        found.map_or(self.text.len(), |at| from + at + end.len())
    }

    fn scan(&mut self) -> Token<'a> {
        loop {
            self.start = self.end;
            let rest = &self.text.as_bytes()[self.start..];
            match *rest {
                [] => return Token::End,
                [b'/', b'/', ..] | [b'#', ..] => self.end = self.after(self.start, "\n"),
                [b'/', b'*', ..] => self.end = self.after(self.start + 2, "*/"),
                [b'"', ..] => {
                    self.end = self.after(self.start + 1, "\"");
                    return Token::String(self.text[self.start..self.end].trim_matches('"'));
                }
                // `%` alone is the remainder.
                [first, ..] if is_in_word(first) && !rest.starts_with(b"% ") => {
                    self.end += word_length(rest);
                    return Token::Word(&self.text[self.start..self.end]);
                }
                [first, ..] => {
                    self.end += 1;
                    if first.is_ascii_punctuation() {
                        return Token::Symbol(first);
                    }
                }
            }
        }
    }
}

/// The words of a text.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut lexer = Lexer::new(text);
    std::iter::from_fn(move || {
        loop {
            match lexer.take() {
                Token::Word(word) => return Some(word),
                Token::End => return None,
                _ => {}
            }
        }
    })
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

fn word_length(bytes: &[u8]) -> usize {
    let is_decimal = |digits: &[u8]| digits.iter().all(|it| it.is_ascii_digit() || *it == b'.');
    let mut length = 0;
    loop {
        match bytes[length..] {
            [b':', b':', ..] => length += 2,
            [b'e' | b'E', b'+' | b'-', ..] if length > 0 && is_decimal(&bytes[..length]) => {
                length += 2
            }
            [byte, ..] if is_in_word(byte) => length += 1,
            _ => return length,
        }
    }
}
