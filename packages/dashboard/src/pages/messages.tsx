import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Field, fieldsOf } from '../components/form.tsx';
import { Heading } from '../components/layout.tsx';
import { Empty } from '../components/status.tsx';
import { withZone } from '../format.ts';
import { MessageList } from '../messages/message-list.tsx';
import { linkTo, linkWith, type Route } from '../route.ts';

export function MessagesPage({ fields }: Pick<Route, 'fields'>): VNode {
  const { topic, partition, from, key } = fields;
  const [searches, setSearches] = useState(0);
  const search = (event: SubmitEvent): void => {
    // A key may begin or end with a space, and the other fields may not.
    const typed = Object.entries(fieldsOf(event)).map(([name, text]) => [
      name,
      name === 'key' ? text : text.trim(),
    ]);
    const wanted = linkTo('messages', { ...Object.fromEntries(typed), limit: fields.limit });
    if (wanted === linkWith({})) setSearches(searches + 1);
    else location.hash = wanted;
  };
  return (
    <>
      <Heading title="Messages">Reading here moves no group's offsets.</Heading>
      <form class="card search" onSubmit={search}>
        <Field label="Topic" name="topic" given={topic} list="topics" required />
        <Field label="Partition" name="partition" given={partition} placeholder="all" />
        <Field label="From" name="from" given={from} placeholder="latest, earliest, 1500, 24h or a time" />
        <Field label="Key" name="key" given={key} placeholder="any" />
        <button type="submit" class="primary">
          Search
        </button>
      </form>
      {topic ? (
        <MessageList
          key={searches}
          topic={topic}
          search={{ partition, from: withZone(from ?? 'latest'), key }}
        />
      ) : (
        <Empty title="Choose a topic">Then start from an offset or a time, or look for a key.</Empty>
      )}
    </>
  );
}
