import type { ComponentChildren, VNode } from 'preact';
import { linkTo, type PageName } from '../route.ts';

interface TitledProps {
  title: ComponentChildren;
  /** What stands beside the title. */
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

/** `tiles` are a page's headline figures, and `facts` the small print of a card. */
export function Facts({ kind, facts }: { kind: 'tiles' | 'facts'; facts: Fact[] }): VNode {
  return (
    <dl class={kind}>
      {facts.map(([label, value, note]) => (
        <div key={label}>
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

/** A topic or a group. Its name cannot turn the direction of the text around it. */
export function NameLink({ page, name }: { page: PageName; name: string }): VNode {
  return (
    <a class="name" href={linkTo(page, { name })}>
      <bdi>{name}</bdi>
    </a>
  );
}
