//! Restart windows: `Mon-Fri 02:00-04:00 Europe/Berlin; Sat,Sun`.

use std::{fmt, str::FromStr};

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time},
    tz::TimeZone,
};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_PER_DAY: i32 = 24 * 60;
const MAX_BYTES: usize = 1024;
const FORM: &str = "write it as Mon-Fri 02:00-04:00 Europe/Berlin, and put ';' between several";

/// Open whenever one of its ranges is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    text: String,
    ranges: Vec<Range>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Range {
    /// The days on which it opens, from Monday as 0.
    days: Vec<usize>,
    /// Minutes on the wall clock after that day's midnight. The end may lie in the next day.
    start: i32,
    end: i32,
    zone: TimeZone,
}

impl Window {
    /// `now` if it is open, or else when it next opens.
    pub fn opens(&self, now: Timestamp) -> Timestamp {
        self.ranges.iter().filter_map(|range| range.opens(now)).min().unwrap_or(Timestamp::MAX)
    }
}

impl Range {
    fn opens(&self, now: Timestamp) -> Option<Timestamp> {
        // Yesterday's range may still be open, and daylight saving may swallow next week's.
        let yesterday = self.zone.to_datetime(now).date().yesterday().ok()?;
        let dates = yesterday.series(1.day()).take(16);
        let mut dates =
            dates.filter(|date| self.days.contains(&date.weekday().to_monday_zero_offset().unsigned_abs().into()));
        dates.find_map(|date| {
            let (start, end) = (self.instant(date, self.start)?, self.instant(date, self.end)?);
            (start < end && now < end).then(|| start.max(now))
        })
    }

    fn instant(&self, date: Date, minutes: i32) -> Option<Timestamp> {
        let wall_clock = date.to_datetime(Time::midnight()).checked_add(minutes.minutes()).ok()?;
        let ambiguous = self.zone.to_ambiguous_timestamp(wall_clock);
        let (earlier, later) = (ambiguous.earlier().ok()?, ambiguous.later().ok()?);
        if self.zone.to_datetime(earlier) == wall_clock {
            return Some(earlier);
        }
        // The clocks skip this time, and pass it when they jump.
        self.zone.following(earlier).next().map(|jump| jump.timestamp().min(later))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Window {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.len() > MAX_BYTES {
            return Err("a window may have 1024 bytes at most");
        }
        let parts: Vec<_> = text.split([';', '\n']).map(tidy).filter(|part| !part.is_empty()).collect();
        let ranges: Vec<_> = parts.iter().map(|part| part.parse()).collect::<Result<_, _>>()?;
        if ranges.is_empty() { Err(FORM) } else { Ok(Self { text: parts.join("; "), ranges }) }
    }
}

/// Single spaces between fields, and none inside one.
fn tidy(part: &str) -> String {
    let spaced = part.replace(['–', '—'], "-").split_whitespace().collect::<Vec<_>>().join(" ");
    let joined = spaced.replace(" -", "-").replace("- ", "-").replace(" ,", ",").replace(", ", ",");
    joined.trim_end_matches(',').to_owned()
}

impl FromStr for Range {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut fields = text.split(' ').peekable();
        let days = fields.next_if(|field| days(field).is_some()).and_then(days);
        let hours = fields.next_if(|field| field.starts_with(|c: char| c.is_ascii_digit()));
        let (start, end) = match hours {
            Some(hours) => minutes(hours).ok_or("write the hours as HH:MM-HH:MM, with two different times")?,
            None if days.is_some() => (0, MINUTES_PER_DAY),
            None => return Err(FORM),
        };
        let zone = fields.next().map_or(Ok(TimeZone::UTC), TimeZone::get);
        let zone = zone.map_err(|_| "the time zone is not known; use a name such as Europe/Berlin or UTC")?;
        match fields.next() {
            Some(_) => Err(FORM),
            None => Ok(Self { days: days.unwrap_or_else(|| (0..7).collect()), start, end, zone }),
        }
    }
}

fn days(field: &str) -> Option<Vec<usize>> {
    let field = field.to_ascii_lowercase();
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 2 && day.starts_with(name));
    let mut days = Vec::new();
    for item in field.split(',') {
        let (first, last) = match item.split_once('-') {
            Some((first, last)) => (day(first)?, day(last)?),
            None if item == "daily" || item == "*" => (0, 6),
            None => (day(item)?, day(item)?),
        };
        days.extend((first..=first + (last + 7 - first) % 7).map(|day| day % 7));
    }
    Some(days)
}

fn minutes(hours: &str) -> Option<(i32, i32)> {
    let clock = |time: &str| {
        let (hour, minute) = time.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let (hour, minute) = (i32::from(hour.parse::<u8>().ok()?), i32::from(minute.parse::<u8>().ok()?));
        Some(hour * 60 + minute).filter(|total| minute < 60 && *total <= MINUTES_PER_DAY)
    };
    let (start, end) = hours.split_once('-')?;
    let (start, end) = (clock(start).filter(|start| *start < MINUTES_PER_DAY)?, clock(end)?);
    (start != end).then_some((start, if end < start { end + MINUTES_PER_DAY } else { end }))
}
