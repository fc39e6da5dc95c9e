import type { ComponentChildren, VNode } from 'preact';
import { linkTo, type PageName } from '../route.ts';

interface TitledProps {
  title: ComponentChildren;
  /** This content is shown beside the title. */
  aside?: ComponentChildren;
  children?: ComponentChildren;
}

export function Heading({ title, aside, children }: TitledProps): VNode {
  return (
    <div class="heading">
      <div>
        <h1>{title}</h1>
        {children && <p>{children}</p>}
      </div>
      {aside}
    </div>
  );
}

export function Card({ title, aside, children }: TitledProps): VNode {
  return (
    <section class="card">
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export type Fact = [label: string, value: ComponentChildren, note?: ComponentChildren];

/** Shows labelled values, either as large `tiles` at the top of a page or as small `facts` inside a card. */
export function Facts({ kind, facts }: { kind: 'tiles' | 'facts'; facts: Fact[] }): VNode {
  return (
    <dl class={kind}>
      {facts.map(([label, value, note], index) => (
        <div key={`${index} ${label}`}>
          <dt>{label}</dt>
          <dd>
            {value}
            {note && <small>{note}</small>}
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** Links to a topic or a group. `bdi` keeps a right-to-left name from reordering the text around it. */
export function NameLink({ page, name }: { page: PageName; name: string }): VNode {
  return (
    <a class="name" href={linkTo(page, { name })}>
      <bdi>{name}</bdi>
    </a>
  );
}
